apiVersion: v2
name: polystain
description: Polystain's gateway and GPU workers, on your own PostgreSQL, Redis and S3
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.27.0-0"
