{{- $worker := dict "root" . "role" "worker" -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .Release.Name }}-worker
  labels: {{- include "polystain.labels" $worker | nindent 4 }}
spec:
  {{- if not .Values.autoscaling.enabled }}
  replicas: {{ .Values.worker.replicas }}
  {{- end }}
  # There may be no spare GPU for a new pod, so an old one goes first. Its work is handed back.
  strategy:
    rollingUpdate: {maxSurge: 0, maxUnavailable: 25%}
  selector:
    matchLabels: {{- include "polystain.labels" $worker | nindent 6 }}
  template:
    {{- include "polystain.pod" $worker | nindent 4 }}
          # No liveness probe: the worker replaces its own hung process, and a restart mends no database outage.
          readinessProbe:
            exec: {command: [polystain, worker, --check]}
            periodSeconds: 15
            timeoutSeconds: 10
