# Gives the worker one NVIDIA GPU: docker compose -f docker-compose.yml -f docker-compose.gpu.yml up
services:
  worker:
    environment:
      # Without this, a driver that torch can't use would leave the worker on the CPU unnoticed.
      POLYSTAIN_DEVICE: cuda
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              device_ids: ["${GPU_ID:-0}"]
              capabilities: [gpu]
