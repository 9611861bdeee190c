mod manifests;
mod missing;
mod node;
mod source;

/// Valid as it is. `spec` is added to its spec, and `container` to its one container.
fn manifest(name: &str, spec: &str, container: &str) -> String {
    format!(
        "apiVersion: v1\nkind: Pod\nmetadata:\n  name: {name}\nspec:\n  {spec}\n  containers:\n  - name: main\n    \
         image: present:1\n    {container}\n"
    )
}
