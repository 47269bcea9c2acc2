# Lifelong VAEGAN, Fig. 5a. Score it with `evaluate --features inception`.
tasks: [cifar10, mnist]
labels: none
backbone: none
