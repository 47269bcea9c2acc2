# Five tasks of two digits.
tasks: [mnist]
split: 5
backbone: none
