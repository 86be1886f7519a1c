# A Ray cluster on AWS: a small CPU head, and spot GPU workers that scale from and to zero.
#
# `raygge aws --region REGION --bucket BUCKET` checks your account and writes a copy of this file
# with every value filled in. To do that by hand, replace each placeholder, braces and all; Ray
# refuses the file while one is left. Then, with the file's name:
#
#   ray up cluster.yaml
#   ray exec cluster.yaml 'raygge tune --space hqd_em --data s3://BUCKET/DATA --detach --down-when-done'
#
# This file has run against a stand-in for AWS, never on AWS. docs/clusters.md has the rest.

# It must be yours alone: `ray up` from another laptop terminates a head of the same name. The head's
# role covers any name that starts with "raygge".
cluster_name: {EDIT: "a name, such as raygge-ada. `raygge aws` fills this in"}

provider:
  type: aws
  region: {EDIT: "the bucket's region, such as us-east-1. `raygge aws` fills this in"}
  # Each instance goes to the first that has room. Traffic between zones is billed, and only a run
  # with several workers sends much.
  availability_zone: {EDIT: "zones, such as us-east-1a,us-east-1b. `raygge aws` fills this in"}
  # A spot instance cannot be stopped, only ended.
  cache_stopped_nodes: false

auth:
  ssh_user: ubuntu

# This caps the bill. Workers need a quota of spot vCPUs for their family, which is 0 in a new
# account: four g5.4xlarge take 64 of "All G and VT Spot Instance Requests".
max_workers: &most 4
idle_timeout_minutes: 5
upscaling_speed: 4

docker:
  # One image gives every node the same Ray and the same Python, which Ray insists on. It needs no
  # CUDA: torch brings its own, and the driver comes from the machine.
  image: rayproject/ray:2.61.0-py311-cpu
  container_name: raygge
  run_options: ["--ulimit nofile=65536:65536"]
  worker_run_options: ["--gpus all"]

head_node_type: head
available_node_types:
  head:
    # It runs the driver, the study and MLflow, and no trials. Keep it on demand.
    resources: {CPU: 0}
    max_workers: 0
    node_config:
      InstanceType: m6i.xlarge
      # It needs Docker, and NVIDIA's driver 580 or later, which Ray's default image lacks. The id of
      # Amazon's current one is in this SSM parameter:
      # /aws/service/deeplearning/ami/x86_64/base-oss-nvidia-driver-gpu-ubuntu-24.04/latest/ami-id
      ImageId: &image {EDIT: "an image id, such as ami-0123abcd. `raygge aws` fills this in"}
      # `raygge aws --grant` makes this role and the workers'. docs/clusters.md lists their rights.
      IamInstanceProfile: {Name: raygge-head}
      BlockDeviceMappings: &disks
        # Any name but that of the image's root device adds a second disk, which nothing uses.
        - DeviceName: /dev/sda1
          # The default of 125 MB/s would slow the copy of the dataset to each new node.
          Ebs: {VolumeSize: 200, VolumeType: gp3, Throughput: 500, DeleteOnTermination: true}
    # Ray checks labels but not node_config, so this is what refuses a placeholder for the image.
    labels: {image: *image}
  gpu:
    # Change these with InstanceType. raygge reads them to know how many trials fit before any node
    # is up. A g5.12xlarge has {CPU: 48, GPU: 4}, and trains four trials at once.
    resources: {CPU: 16, GPU: 1}
    min_workers: 0
    max_workers: *most
    node_config:
      # The 64 GB of memory of a g5.4xlarge hold all of COCO's features (36 GB) in the page cache.
      InstanceType: g5.4xlarge
      # Without this line, workers run on demand, under another quota.
      InstanceMarketOptions: {MarketType: spot}
      ImageId: *image
      IamInstanceProfile: {Name: raygge-worker}
      BlockDeviceMappings: *disks

# Only what the nodes install, since Ray reads every byte under a mount. A relative path starts at
# the folder where `ray up` runs, which must then be the top of the checkout.
file_mounts:
  ~/raygge-source/pyproject.toml: pyproject.toml
  ~/raygge-source/README.md: README.md
  ~/raygge-source/cluster.yaml: cluster.yaml
  ~/raygge-source/raygge: raygge
  ~/raygge-source/search_spaces: search_spaces
  ~/raygge-source/clusters: clusters
rsync_exclude: [__pycache__]

# Ray's default would install a nightly Ray, and workers would run anything here twice.
setup_commands: []

head_setup_commands:
  # The bucket holds checkpoints, and the snapshots that outlive the head.
  - {EDIT: "echo 'export RAYGGE_STORAGE=s3://YOUR-BUCKET/raygge' > ~/.raygge-node"}
  - grep -qF .raygge-node ~/.bashrc || echo '. ~/.raygge-node' >> ~/.bashrc
  - &uv pip install --quiet "uv>=0.9,<1"
  # Keep Ray, MLflow and Optuna at your laptop's releases, so that it can read what the head stores.
  # The head takes torch's CPU build, which spares it gigabytes of CUDA.
  - >-
    uv pip install --system --torch-backend=cpu
    ray==2.61.0 mlflow==3.18.2 optuna==5.1.0 torch==2.13.0
    --editable "$HOME/raygge-source[aws,text]"
  # Workers get their mounts from the head, and with them this list. So one that starts next week
  # installs what the head did today. Without its "+cpu", torch's version names the CUDA build.
  - >-
    pip list --format=freeze --exclude-editable > ~/raygge-source/clusters/versions.txt &&
    sed -i 's/+.*//' ~/raygge-source/clusters/versions.txt

worker_setup_commands:
  # torch builds some of its GPU kernels when it first needs them, and the image has no compiler.
  - >-
    sudo apt-get -qq -o Acquire::Retries=5 update &&
    sudo apt-get -qq -o Acquire::Retries=5 install --no-install-recommends g++
  - *uv
  - >-
    uv pip install --system --constraint ~/raygge-source/clusters/versions.txt
    --editable "$HOME/raygge-source[aws,text]"

# Token authentication stays on: `ray up` makes ~/.ray/auth_token and gives it to every node.
head_start_ray_commands:
  - ray stop
  # Jobs from `ray job submit` inherit this command's environment.
  - >-
    source ~/.raygge-node && ray start --head --port=6379 --object-manager-port=8076
    --dashboard-host=127.0.0.1 --disable-usage-stats --autoscaling-config=~/ray_bootstrap_config.yaml

worker_start_ray_commands:
  - ray stop
  - ray start --address=$RAY_HEAD_IP:6379 --object-manager-port=8076
