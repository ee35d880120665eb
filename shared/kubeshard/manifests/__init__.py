"""The CRDs and roles that are generated from the declarations of controllers."""
