{{- $api := dict "root" . "role" "api" -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .Release.Name }}-api
  labels: {{- include "polystain.labels" $api | nindent 4 }}
spec:
  replicas: {{ .Values.api.replicas }}
  selector:
    matchLabels: {{- include "polystain.labels" $api | nindent 6 }}
  template:
    {{- include "polystain.pod" $api | nindent 4 }}
          ports:
            - {name: http, containerPort: 8000}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 150
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 10
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            timeoutSeconds: 10
          lifecycle:
            # The Service goes on sending requests for a moment after the pod is told to stop.
            preStop:
              exec: {command: [sleep, "5"]}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}-api
  labels: {{- include "polystain.labels" $api | nindent 4 }}
spec:
  selector: {{- include "polystain.labels" $api | nindent 4 }}
  ports:
    - {name: http, port: 80, targetPort: http}
