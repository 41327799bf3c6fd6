secret: polystain
storageUrl: s3://slides/polystain
settings:
  AWS_DEFAULT_REGION: eu-west-1
  POLYSTAIN_WEBHOOK_ALLOW: lims.example.org:443
api:
  image: registry.example.org/polystain-api:0.1.0
worker:
  image: registry.example.org/polystain-worker:0.1.0
