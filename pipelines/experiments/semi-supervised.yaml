# Lifelong VAEGAN, Table 4 and Fig. 6.
tasks: [mnist, fashion_mnist]
labels: [1000, 10000]
backbone: none
