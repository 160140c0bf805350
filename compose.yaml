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

  # Two gateways on PostgreSQL, in place of the one above: docker compose --profile cluster up nginx
  nginx:
    profiles: [cluster]
    image: nginx:1.28
    ports:
      - "127.0.0.1:8787:8787"
    volumes:
      - ./config/deploy/nginx.conf:/etc/nginx/conf.d/default.conf:ro
    depends_on: [gateway-1, gateway-2]
    restart: unless-stopped

  gateway-1: &gateway
    profiles: [cluster]
    build: .
    # Both need the same token, so it lies in a volume that they share and tools cannot reach.
    command: [container-start, --token-file, models/.token]
    env_file:
      - path: .env
        required: false
    environment:
      CLAWGATE_STORAGE__URL: postgresql://clawgate@postgres/clawgate
      PGPASSWORD: ${POSTGRES_PASSWORD:-}
    extra_hosts:
      - "host.docker.internal:host-gateway"
    # Each keeps its search index in a volume of its own, which the image declares.
    volumes:
      - workspace:/home/clawgate/workspace
      - models:/home/clawgate/models
    depends_on:
      postgres:
        condition: service_healthy
    restart: unless-stopped
    stop_grace_period: 70s

  gateway-2:
    <<: *gateway
    # The first makes the token and fetches the model.
    depends_on:
      gateway-1:
        condition: service_healthy

  postgres:
    profiles: [cluster]
    image: postgres:17
    environment:
      POSTGRES_USER: clawgate
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:-}
    volumes:
      - postgres:/var/lib/postgresql/data
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, clawgate]
      interval: 2s
      retries: 30
    restart: unless-stopped

volumes:
  postgres:
  sessions:
  workspace:
  models:
