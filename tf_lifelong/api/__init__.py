"""The public verbs. Each checks what it can before it starts TensorFlow."""
