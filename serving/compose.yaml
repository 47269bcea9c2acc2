# EXPORT_DIR=/absolute/path/to/DIR docker compose -f serving/compose.yaml up --build
services:
  lifelong:
    build: .
    platform: linux/amd64
    # As process 1, the server would ignore SIGTERM.
    init: true
    restart: unless-stopped
    # Neither port has authentication, so both stay on loopback.
    ports:
      - "127.0.0.1:8500:8500"
      - "127.0.0.1:8501:8501"
    volumes:
      - type: bind
        source: "${EXPORT_DIR:?set it to the absolute path of an export}/saved_model"
        target: /models/lifelong
        read_only: true
