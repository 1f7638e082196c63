# Two nodes behind HAProxy, with PostgreSQL and an S3 store. docs/administrators/deploying.md says how to start them.
name: bastion

x-confined: &confined
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-node: &node
  <<: *confined
  image: bastion:0.1.0
  pull_policy: never
  init: true
  restart: unless-stopped
  # At least limits.notice + limits.drain + 45 seconds.
  stop_grace_period: 90s
  ulimits:
    core: 0
    nofile: 524288
  tmpfs: [/tmp]
  secrets: [master-key, database-url, s3-secret]
  depends_on:
    database: { condition: service_healthy }
    bucket: { condition: service_completed_successfully }
    # So that it stops after the nodes, and carries their sessions while they drain.
    balancer: { condition: service_started }
  healthcheck:
    test: [CMD, python3, -c, "import urllib.request as web; web.urlopen('http://127.0.0.1:9180/readyz')"]
    interval: 10s
    timeout: 5s
    start_period: 60s

services:
  node-1:
    <<: *node
    volumes: ["./config:/etc/bastion:ro", "node-1:/var/lib/bastion"]
    networks:
      front: { ipv4_address: 172.30.90.11 }
      storage:

  node-2:
    <<: *node
    volumes: ["./config:/etc/bastion:ro", "node-2:/var/lib/bastion"]
    networks:
      front: { ipv4_address: 172.30.90.12 }
      storage:

  balancer:
    <<: *confined
    image: haproxy:3.2
    restart: unless-stopped
    volumes: ["./haproxy.cfg:/usr/local/etc/haproxy/haproxy.cfg:ro"]
    ports:
      - "${BASTION_BIND:-127.0.0.1}:2222:2222"
      - "${BASTION_BIND:-127.0.0.1}:8443:8443"
      - "${BASTION_BIND:-127.0.0.1}:5432:5432"
      - "${BASTION_BIND:-127.0.0.1}:3306:3306"
      - "${BASTION_BIND:-127.0.0.1}:9443:9443"
    networks:
      # The one address in proxy_from.
      front: { ipv4_address: 172.30.90.10 }

  database:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: bastion
      POSTGRES_PASSWORD_FILE: /run/secrets/database-password
    secrets: [database-password]
    volumes: ["database:/var/lib/postgresql/data"]
    networks: [storage]
    healthcheck:
      # Over TCP: the server that sets up a new database answers on its Unix socket.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=bastion]
      interval: 5s
      start_period: 60s

  s3:
    image: chrislusf/seaweedfs:4.18
    restart: unless-stopped
    # The master, volume and filer ports ask for no credentials, so they stay inside the container.
    command:
      - server
      - -ip=127.0.0.1
      - -ip.bind=127.0.0.1
      - -master.telemetry=false
      - -master.volumePreallocate=false
      - -s3
      - -s3.ip.bind=0.0.0.0
      - -s3.port.iceberg=0
      - -s3.config=/run/secrets/s3-accounts
    secrets: [s3-accounts]
    volumes: ["s3:/data"]
    networks: [storage]

  bucket:
    <<: *confined
    image: bastion:0.1.0
    pull_policy: never
    build: { context: ../../.., dockerfile: etc/deploy/Dockerfile }
    entrypoint: [python3, /make_bucket.py, "http://s3:8333", /run/secrets/s3-secret]
    secrets: [s3-secret]
    volumes: ["./make_bucket.py:/make_bucket.py:ro"]
    networks: [storage]
    depends_on: [s3]

networks:
  front:
    ipam:
      config: [{ subnet: 172.30.90.0/24 }]
  storage:
    internal: true

volumes:
  node-1:
  node-2:
  database:
  s3:

secrets:
  master-key: { file: secrets/master-key }
  database-password: { file: secrets/database-password }
  database-url: { file: secrets/database-url }
  s3-secret: { file: secrets/s3-secret }
  s3-accounts: { file: secrets/s3-accounts }
