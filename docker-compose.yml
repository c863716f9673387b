# A CCU, its PUs and a client, named job. docs/deployment.md explains the variables.
#
#     docker compose run --rm --build job
name: vbl-bs

x-part: &part
  image: ${COMPOSE_PROJECT_NAME}
  pull_policy: never # keygen builds it
  init: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-after-keygen: &after-keygen
  keygen: {condition: service_completed_successfully}

# What docker/as-owner needs to become the user, and init to pass signals on to that user.
x-switch-user: &switch-user [SETUID, SETGID, KILL]

x-mount: &mount
  type: bind
  bind: {create_host_path: false} # or a mistyped name would become a folder that root owns

x-plugin: &plugin
  <<: *mount
  source: ${PLUGIN:-/dev/null}
  target: /plugin.py
  read_only: true

services:
  keygen:
    <<: *part
    build:
      context: .
      args: [BASE_IMAGE]
    # The group may read a key, for the services that run as the user.
    entrypoint: [sh, -ec, "vbl-bs keygen /keys --keep; chgrp -R station /keys/*; chmod -R g+rX /keys/*"]
    network_mode: none
    volumes: ["ccu-key:/keys/ccu", "pu-key:/keys/pu", "client-key:/keys/client"]

  ccu:
    <<: *part
    command: ccu --bind 0.0.0.0 --keys /keys --pus ${PUS:-4} --patience ${PATIENCE:-60}
    restart: on-failure
    volumes: ["ccu-key:/keys/ccu:ro"]
    depends_on: *after-keygen

  pu:
    <<: *part
    # With a plug-in, a PU runs as the owner of that file, which nobody else may be able to read.
    user: ${PLUGIN:+root}
    cap_add: *switch-user
    entrypoint: ${PLUGIN:+as-owner /plugin.py} vbl-bs
    command: pu --connect ccu --keys /keys ${PLUGIN:+--plugin /plugin.py}
    restart: on-failure
    deploy:
      replicas: ${PUS:-4}
    mem_limit: ${PU_MEMORY:-0}
    memswap_limit: ${PU_MEMORY:-0} # a PU that swaps would hold up all the others
    volumes: ["pu-key:/keys/pu:ro", *plugin]
    depends_on:
      <<: *after-keygen
      ccu: {condition: service_started}

  job:
    <<: *part
    user: root
    cap_add: *switch-user
    entrypoint: as-owner /results client
    command: run --frames ${FRAMES:-200} --watch -o run.npz
    environment:
      PATIENCE: ${PATIENCE:-60}
      PLUGIN: ${PLUGIN:-}
    volumes:
      - client-key:/keys/client:ro
      - {<<: *mount, source: "${FOLDER:-.}", target: /results}
      - *plugin
    depends_on:
      <<: *after-keygen
      pu: {condition: service_started}

networks:
  default:
    internal: true # nothing here needs a way out

volumes:
  ccu-key:
  pu-key:
  client-key:
