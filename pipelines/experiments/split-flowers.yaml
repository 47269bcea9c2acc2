# Five tasks of one class, with no pretraining.
tasks: [flowers=tf_flowers]
split: 5
backbone: none
