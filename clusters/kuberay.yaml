# One sweep on Kubernetes, as a RayJob of KubeRay 1.6 or later: a head that runs no trials, and GPU
# workers that scale from and to zero. The cluster is deleted when the sweep ends.
#
#   kubectl apply -f clusters/kuberay.yaml
#
# Edit the lines marked EDIT. This file has not run on Kubernetes. docs/clusters.md has the rest.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: raygge-first
spec:
  # EDIT. raygge cannot see the worker group, so the last two flags must describe it.
  entrypoint: >-
    raygge tune --space hqd_em --data s3://BUCKET/vqa-cp-v2 --name first
    --storage s3://BUCKET/raygge --gpus-per-worker 1 --concurrency 4
  # After a failure, a new cluster resumes from the bucket.
  backoffLimit: 2
  shutdownAfterJobFinishes: true
  ttlSecondsAfterFinished: 60
  rayClusterSpec:
    rayVersion: "2.61.0"
    authOptions: {mode: token}
    enableInTreeAutoscaling: true
    autoscalerOptions: {idleTimeoutSeconds: 300}
    headGroupSpec:
      rayStartParams: {num-cpus: "0"}
      template:
        spec:
          # EDIT: an account that may list the bucket, and get, put and delete its objects.
          serviceAccountName: &account raygge
          containers:
            - name: ray-head
              image: &image REGISTRY/raygge:latest    # EDIT
              env:
                # The sweep then waits out a storage outage and an unusable GPU.
                - {name: RAYGGE_UNATTENDED, value: "1"}
                - {name: RAY_USAGE_STATS_ENABLED, value: "0"}
              resources:
                requests: &head {cpu: "4", memory: 16Gi}
                limits: *head
    workerGroupSpecs:
      - groupName: gpu
        replicas: 0
        minReplicas: 0
        maxReplicas: 4
        rayStartParams: {}
        template:
          spec:
            serviceAccountName: *account
            containers:
              - name: ray-worker
                image: *image
                resources:
                  # The disk holds a copy of the dataset, and the memory all of COCO's features.
                  requests: &worker {cpu: "14", memory: 56Gi, ephemeral-storage: 100Gi, nvidia.com/gpu: "1"}
                  limits: *worker
