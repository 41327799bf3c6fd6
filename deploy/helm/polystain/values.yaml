# Required: an existing Secret. Each of its keys becomes an environment variable. It holds
# POLYSTAIN_DATABASE_URL, POLYSTAIN_BROKER_URL and POLYSTAIN_API_KEY, and S3's credentials if any are needed.
secret: ""

# Required: s3://bucket/prefix
storageUrl: ""

# Further variables for the gateway and the workers, such as POLYSTAIN_WEBHOOK_ALLOW or AWS_ENDPOINT_URL.
settings: {}

# An existing ReadWriteMany claim that holds your own bundles. Without one, only the shipped bundle is served.
modelsClaim: ""

imagePullSecrets: []

# For a cloud identity in place of S3 credentials.
serviceAccountAnnotations: {}

api:
  # Required: your build of Dockerfile.api, with its tag.
  image: ""
  replicas: 2
  # Room for uploads in transit and for ZIPs unpacked. The pod requests this much ephemeral storage.
  scratch: 180Gi
  resources:
    requests: {cpu: 500m, memory: 512Mi}
    # Four slides may be checked at once, in up to 2Gi each.
    limits: {memory: 9Gi}
  nodeSelector: {}
  tolerations: []

worker:
  # Required: your build of Dockerfile.worker, with its tag.
  image: ""
  # One GPU for each pod; false runs on the CPU.
  gpu: true
  # Used only without autoscaling.
  replicas: 1
  # Room for the slide cache, the largest slide and its results.
  scratch: 180Gi
  resources:
    requests: {cpu: "4", memory: 8Gi}
    limits: {memory: 16Gi}
  nodeSelector: {}
  tolerations:
    - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}

# Needs KEDA in the cluster.
autoscaling:
  enabled: true
  minWorkers: 0
  maxWorkers: 8
  # One worker for this many queued and running parts. A part is up to 2048 × 2048 px of a slide's tissue.
  partsPerWorker: 100
  # What a waiting slide counts for, until a worker has looked at it and cut it into parts.
  partsPerSlide: 50
  # The last worker stays this long after the last task.
  idleSeconds: 600

ingress:
  enabled: false
  className: ""
  host: ""
  # Required with an ingress: API keys and slides must not travel in the clear.
  tlsSecret: ""
  annotations: {}
