# Five tasks of two classes, with no pretraining.
tasks: [cifar10]
split: 5
backbone: none
