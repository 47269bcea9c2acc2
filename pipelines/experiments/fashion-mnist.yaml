# Lifelong VAEGAN, Table 2.
tasks: [fashion_mnist, mnist]
backbone: none
