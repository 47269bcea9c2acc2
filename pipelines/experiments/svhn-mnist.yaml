# Lifelong VAEGAN, Table 3: the same digits in a new domain.
tasks: [svhn=svhn_cropped, mnist]
classes: shared
backbone: none
