# Lifelong VAEGAN, Fig. 4. NOT RUN: we do not have the data.
# Put the 3D-Chairs images in data/chairs, or name the sources with --task.
tasks: [celeb_a, data/chairs]
labels: none
shape: 64x64x3
dream: {disentangle: true}
backbone: none
