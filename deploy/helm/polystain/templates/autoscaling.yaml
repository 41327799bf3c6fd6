{{- if .Values.autoscaling.enabled }}
apiVersion: keda.sh/v1alpha1
kind: TriggerAuthentication
metadata:
  name: {{ .Release.Name }}-database
spec:
  secretTargetRef:
    - {parameter: connection, name: {{ .Values.secret | quote }}, key: POLYSTAIN_DATABASE_URL}
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: {{ .Release.Name }}-worker
spec:
  scaleTargetRef:
    name: {{ .Release.Name }}-worker
  pollingInterval: 10
  cooldownPeriod: {{ .Values.autoscaling.idleSeconds | int }}
  minReplicaCount: {{ .Values.autoscaling.minWorkers }}
  maxReplicaCount: {{ .Values.autoscaling.maxWorkers }}
  triggers:
    # The database, because Redis's list leaves out the work that is running.
    - type: postgresql
      authenticationRef:
        name: {{ .Release.Name }}-database
      metadata:
        query: >-
          SELECT coalesce(sum(
          CASE WHEN kind IN ('fetch', 'plan') THEN {{ .Values.autoscaling.partsPerSlide | int }} ELSE 1 END
          ), 0) FROM tasks WHERE state IN ('queued', 'running')
        targetQueryValue: {{ .Values.autoscaling.partsPerWorker | int | quote }}
{{- end }}
