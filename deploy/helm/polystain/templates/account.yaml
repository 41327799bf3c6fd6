apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ .Release.Name | quote }}
  annotations: {{ toJson .Values.serviceAccountAnnotations }}
