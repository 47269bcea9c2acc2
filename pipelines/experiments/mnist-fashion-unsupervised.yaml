# Lifelong VAEGAN, Table 1. Score it with `evaluate --sample-accuracy`.
tasks: [mnist, fashion_mnist]
labels: none
backbone: none
