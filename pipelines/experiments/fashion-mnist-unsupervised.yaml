# Lifelong VAEGAN, Table 1. Score it with `evaluate --sample-accuracy`.
tasks: [fashion_mnist, mnist]
labels: none
backbone: none
