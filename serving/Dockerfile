# The image is published for amd64 only.
FROM --platform=linux/amd64 tensorflow/serving:2.20.0

# The server's user must be able to read the files, whatever their modes in the checkout.
# The folder that is created for them may get the same mode, so it allows searching too.
COPY --chmod=0555 models.config batching.config monitoring.config /etc/tf-serving/

USER 65534:65534

# The image's own entry script does not pass SIGTERM on to the server.
ENTRYPOINT ["tensorflow_model_server", \
    "--port=8500", \
    "--rest_api_port=8501", \
    "--model_config_file=/etc/tf-serving/models.config", \
    "--enable_batching=true", \
    "--batching_parameters_file=/etc/tf-serving/batching.config", \
    "--monitoring_config_file=/etc/tf-serving/monitoring.config"]
