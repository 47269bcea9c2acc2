# The triplet paper, Table 1, by the protocol of Multiband VAE: 30% of the training set is held out.
tasks: [fashion_mnist]
method: triplet
split: 10
dirichlet: 1
data: {validation: 0.3}
backbone: none
