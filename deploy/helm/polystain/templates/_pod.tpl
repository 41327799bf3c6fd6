{{/* Both helpers take a dict of `root` and `role`, which is api or worker. */}}

{{- define "polystain.labels" -}}
app.kubernetes.io/name: polystain
app.kubernetes.io/instance: {{ .root.Release.Name | quote }}
app.kubernetes.io/component: {{ .role }}
{{- end }}

{{/* A pod's template. It ends inside the container, so that the caller can add ports and probes. */}}
{{- define "polystain.pod" -}}
{{- $values := .root.Values }}
{{- $own := get $values .role }}
{{- $settings := dict "POLYSTAIN_STORAGE_URL" $values.storageUrl }}
{{- $resources := deepCopy $own.resources }}
{{- $resources = merge $resources (dict "requests" (dict "ephemeral-storage" $own.scratch)) }}
{{- if $own.gpu }}
{{- /* GKE mounts the driver there, and leaves finding it to the image. */}}
{{- $_ := set $settings "LD_LIBRARY_PATH" "/usr/local/nvidia/lib64" }}
{{- $_ := set $settings "POLYSTAIN_DEVICE" "cuda" }}
{{- $resources = merge $resources (dict "limits" (dict "nvidia.com/gpu" 1)) }}
{{- end }}
{{- if $values.ingress.enabled }}
{{- $_ := set $settings "POLYSTAIN_PUBLIC_URL" (print "https://" $values.ingress.host) }}
{{- end -}}
metadata:
  labels: {{- include "polystain.labels" . | nindent 4 }}
spec:
  serviceAccountName: {{ .root.Release.Name | quote }}
  automountServiceAccountToken: false
  # Service links would add POLYSTAIN_* variables of their own.
  enableServiceLinks: false
  imagePullSecrets: {{ toJson $values.imagePullSecrets }}
  nodeSelector: {{ toJson $own.nodeSelector }}
  tolerations: {{ toJson $own.tolerations }}
  securityContext:
    runAsNonRoot: true
    fsGroup: 10001
    fsGroupChangePolicy: OnRootMismatch
    seccompProfile: {type: RuntimeDefault}
  volumes:
    - name: tmp
      emptyDir: {}
    - name: scratch
      emptyDir: {sizeLimit: {{ $own.scratch | quote }}}
    {{- with $values.modelsClaim }}
    - name: models
      persistentVolumeClaim: {claimName: {{ quote . }}}
    {{- end }}
  containers:
    - name: {{ .role }}
      image: {{ $own.image | quote }}
      securityContext:
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities: {drop: [ALL]}
      envFrom:
        - secretRef: {name: {{ $values.secret | quote }}}
      env:
        {{- range $name, $value := mergeOverwrite $settings $values.settings }}
        - name: {{ $name | quote }}
          {{- /* toJson keeps a large number from turning into 1e+06. */}}
          value: {{ kindIs "string" $value | ternary $value (toJson $value) | quote }}
        {{- end }}
      resources: {{ toJson $resources }}
      volumeMounts:
        - {name: tmp, mountPath: /tmp}
        - {name: scratch, mountPath: /var/lib/polystain}
        {{- if $values.modelsClaim }}
        - {name: models, mountPath: /models, readOnly: {{ eq .role "api" }}}
        {{- end }}
{{- end }}
