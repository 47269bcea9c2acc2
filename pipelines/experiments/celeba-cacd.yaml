# Lifelong VAEGAN, Fig. 2 and 3. NOT RUN: we do not have the data.
# Put the CACD images in data/cacd, or name the sources with --task.
tasks: [celeb_a, data/cacd]
labels: none
shape: 64x64x3
backbone: none
