# One server on this machine's loopback address. From the repository's root:
#   export RESIDUUM_API_KEYS=$(openssl rand -hex 32)
#   docker compose -f deploy/compose.yaml --profile gpu up
name: residuum

x-server: &server
  image: residuum
  build:
    context: ..
    dockerfile: deploy/Dockerfile
  ports:
    - 127.0.0.1:${RESIDUUM_PORT:-8080}:8080
  environment:
    RESIDUUM_API_KEYS: ${RESIDUUM_API_KEYS:?set it to a key, such as the output of openssl rand -hex 32}
  read_only: true
  cap_drop: [ALL]
  security_opt: [no-new-privileges:true]
  restart: unless-stopped
  # Longer than the server's drain.
  stop_grace_period: 2m

services:
  gpu:
    <<: *server
    profiles: [gpu]
    command: [serve, --device, cuda]
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              count: 1
              capabilities: [gpu]

  cpu:
    <<: *server
    profiles: [cpu]
    command: [serve, --device, cpu]
