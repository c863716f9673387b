# A CCU, PUS (4) PUs and a job of FRAMES (200) frames. See docs/deployment.md.
name: vbl-bs

x-part: &part
  build: .
  init: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

services:
  keygen:
    <<: *part
    command: [keygen, /keys, --keep]
    volumes: ["ccu-key:/keys/ccu", "pu-key:/keys/pu", "client-key:/keys/client"]

  ccu:
    <<: *part
    command: [ccu, --bind, "0.0.0.0:5750", --keys, /keys, --pus, "${PUS:-4}"]
    restart: on-failure
    volumes: ["ccu-key:/keys/ccu:ro"]
    depends_on:
      keygen: {condition: service_completed_successfully}
    healthcheck:
      # Healthy means listening. Waiting here for the PUs would deadlock, as they wait for this.
      test: [CMD, python, -c, "import socket; socket.create_connection(('127.0.0.1', 5750), 2)"]
      interval: 2s
      retries: 15

  pu:
    <<: *part
    command: [pu, --connect, "ccu:5750", --keys, /keys]
    restart: on-failure
    deploy:
      replicas: ${PUS:-4}
    volumes: ["pu-key:/keys/pu:ro"]
    depends_on:
      ccu: {condition: service_healthy}

  job:
    <<: *part
    command:
      [run, --connect, "ccu:5750", --keys, /keys, --frames, "${FRAMES:-200}", -o, /results/run.npz]
    volumes: ["client-key:/keys/client:ro", "results:/results"]
    depends_on:
      ccu: {condition: service_healthy}
      pu: {condition: service_started}

volumes:
  ccu-key:
  pu-key:
  client-key:
  results:
