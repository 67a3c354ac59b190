# Settings for openapi-generator's Java client.
generatorName: java
library: native
apiPackage: residuum.api
modelPackage: residuum.model
invokerPackage: residuum
artifactId: residuum
additionalProperties:
  # Otherwise a list that was never set is sent as [], which the server takes at its word.
  containerDefaultToNull: true
  openApiNullable: false
  useJakartaEe: true
