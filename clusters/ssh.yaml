# A Ray cluster on a lab's own machines, reached by SSH. From the top of the checkout:
#
#   ray up clusters/ssh.yaml
#   ray exec clusters/ssh.yaml 'raygge tune --space hqd_em --data /shared/DATA --detach'
#   ray down clusters/ssh.yaml
#
# Edit the lines marked EDIT. Each host needs rsync, the same version of Python (3.11 or later), and
# one folder that they all mount. docs/clusters.md has the rest.
cluster_name: raygge

provider:
  type: local
  head_ip: 192.0.2.11                         # EDIT
  worker_ips: [192.0.2.12]                    # EDIT

auth:
  ssh_user: your-user                         # EDIT
  # EDIT. `ray up` copies this key to the head, so make one for the cluster alone.
  ssh_private_key: ~/.ssh/raygge

# Only what the hosts install, since Ray reads every byte under a mount.
file_mounts:
  ~/raygge-source/pyproject.toml: pyproject.toml
  ~/raygge-source/README.md: README.md
  ~/raygge-source/cluster.yaml: cluster.yaml
  ~/raygge-source/raygge: raygge
  ~/raygge-source/search_spaces: search_spaces
  ~/raygge-source/clusters: clusters
rsync_exclude: [__pycache__]

setup_commands:
  # EDIT: the shared folder. To use an environment that has raygge already, add its path after it.
  - bash ~/raygge-source/clusters/setup-node.sh /shared/raygge

# Token authentication stays on: `ray up` makes ~/.ray/auth_token and gives it to every node.
# `ray stop` ends every Ray process of this user on the host.
head_start_ray_commands:
  - source ~/.raygge-node && ray stop
  # With Ray's newer autoscaler, the workers of a `local` provider never join.
  - >-
    source ~/.raygge-node && RAY_enable_autoscaler_v2=0 ray start --head --port=6379
    --dashboard-host=127.0.0.1 --disable-usage-stats --autoscaling-config=~/ray_bootstrap_config.yaml

worker_start_ray_commands:
  - source ~/.raygge-node && ray stop
  - source ~/.raygge-node && ray start --address=$RAY_HEAD_IP:6379
