# One capture with a standby, and one sink that scales. docs/reference/deploy.md says what to change.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: strait

resources:
  - namespace.yaml
  - service.yaml
  - capture.yaml
  - sink.yaml

images:
  - name: strait
    newName: registry.example/strait
    newTag: 0.1.0

# Generated names carry a hash of their content, so a change restarts the pods.
configMapGenerator:
  - name: strait-environment
    literals:
      - STRAIT_KAFKA=kafka.example:9092
      - STRAIT_LOG_FORMAT=json
  - name: strait-parameters
    files:
      - dirprm/shop_out.prm
      - dirprm/shop_in.prm

secretGenerator:
  - name: strait-secrets
    envs:
      - secrets.env
