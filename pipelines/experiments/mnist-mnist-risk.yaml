# Lifelong VAEGAN, Fig. 7. The report draws the real risk and the replay risk by epoch.
tasks: [mnist, mnist]
classes: shared
training: {curve_points: 20}
backbone: none
