# The triplet paper, Table 2. NOT RUN: we do not have the data.
# Sort CelebA into a folder for each class under data/celeba.
tasks: [data/celeba]
method: triplet
split: 5
shape: 64x64x3
data: {validation: 0.3}
backbone: none
