# Five Omniglot alphabets, of 22 to 42 characters with 16 training images each.
# Put each alphabet, at 28x28, in a file of its own.
tasks: [data/greek.npz, data/hebrew.npz, data/korean.npz, data/latin.npz, data/sanskrit.npz]
backbone: none
