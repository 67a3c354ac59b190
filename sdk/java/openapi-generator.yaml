# Settings for openapi-generator's Java client.
generatorName: java
# The library `native` would send a file's name in place of its bytes.
library: apache-httpclient
apiPackage: residuum.api
modelPackage: residuum.model
invokerPackage: residuum
artifactId: residuum
additionalProperties:
  # Otherwise a list that was never set is sent as [], which the server takes at its word.
  containerDefaultToNull: true
  openApiNullable: false
  supportUrlQuery: false
  useJakartaEe: true
  useOneOfInterfaces: true
