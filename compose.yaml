services:
  clawgate:
    build: .
    ports:
      - "127.0.0.1:8787:8787"
    env_file:
      - path: .env
        required: false
    extra_hosts:
      - "host.docker.internal:host-gateway"
    volumes:
      - sessions:/home/clawgate/sessions
      - workspace:/home/clawgate/workspace
      - models:/home/clawgate/models
    restart: unless-stopped
    # Longer than gateway.shutdownGraceMs, so that running turns finish.
    stop_grace_period: 70s

volumes:
  sessions:
  workspace:
  models:
