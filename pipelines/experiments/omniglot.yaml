# Twenty tasks of 48 or 49 characters each.
# Put the 964 background characters, at 28x28, in data/omniglot.npz.
tasks: [data/omniglot.npz]
split: 20
backbone: none
