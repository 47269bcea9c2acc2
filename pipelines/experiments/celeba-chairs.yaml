# Lifelong VAEGAN, Fig. 2 and 3. NOT RUN: we do not have the data.
# Put the 3D-Chairs images in data/chairs, or name the sources with --task.
tasks: [celeb_a, data/chairs]
labels: none
shape: 64x64x3
backbone: none
