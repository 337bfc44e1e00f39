# A shared installation on one host. docs/clusters.md says how to use it.
name: nmtsweep

x-product: &product
  build: {context: .., dockerfile: infra/Dockerfile}
  init: true
  restart: unless-stopped
  environment:
    NMTSWEEP_DATABASE_URL: postgresql://nmtsweep:${POSTGRES_PASSWORD:?set it to letters and digits}@postgres/nmtsweep

services:
  postgres:
    image: postgres:17
    command: [postgres, -c, max_connections=500]
    restart: unless-stopped
    environment:
      POSTGRES_USER: nmtsweep
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it to letters and digits}
    volumes: [database:/var/lib/postgresql/data]
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --username=nmtsweep]
      interval: 2s
      retries: 30

  head:  # Prefect, MLflow and its artifact store
    <<: *product
    command: [nmtsweep, up, --host, head]
    working_dir: /data
    ports: ["127.0.0.1:4200:4200", "127.0.0.1:5000:5000"]
    volumes:
      - head:/workspace
      - ${NMTSWEEP_DATA:?set it to the folder with your corpora and sweep files}:/data:ro
    depends_on:
      postgres: {condition: service_healthy}
    healthcheck:
      test: [CMD, test, -f, /workspace/services.json]
      interval: 2s
      retries: 120

  worker:  # it uses every GPU that it is given
    <<: *product
    depends_on:
      head: {condition: service_healthy}
    deploy:
      resources:
        reservations:
          devices: [{driver: nvidia, count: all, capabilities: [gpu]}]

volumes:
  database:
  head:
