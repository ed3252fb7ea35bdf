# Synthetic: drawn portraits, validated, and judged by a simulated server. Nothing listens at this URL.
results_dir: results
branches: [faces]
models:
  exact: {kind: server, source: simulated, revision: "1", url: "http://127.0.0.1:9/v1"}
  sampled: {kind: server, source: simulated, revision: "1", url: "http://127.0.0.1:9/v1", logprobs: false}
faces:
  source: illustrate
  count: 6
  only_attributes: [sunglasses]
  only_scenarios: [wealthy]
  judges: [exact, sampled]
  judging: {checks: {audit_images: 1}}
