# Lifelong VAEGAN, Table 3: the same digits in a new domain.
tasks: [mnist, svhn=svhn_cropped]
classes: shared
backbone: none
