# Five tasks of two garments.
tasks: [fashion_mnist]
split: 5
backbone: none
