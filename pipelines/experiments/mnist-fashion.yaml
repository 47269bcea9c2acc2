# Lifelong VAEGAN, Table 2 and Fig. 7.
tasks: [mnist, fashion_mnist]
backbone: none
