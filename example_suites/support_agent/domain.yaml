name: help-centre
requests:
  templates:
    - How do I {task}?
    - I need to {task}. Can you help?
  values:
    task: [reset my password, change my plan, export my invoices, close my account]
failure: {status: 503, body: {error: upstream unavailable}}
groups:
  - name: primary
    tools:
      - name: primary_search
        description: Search the help centre.
        http: GET https://primary.example/v1/search
        parameters: {type: object, properties: {q: {type: string}}, required: [q]}
        success: {hits: [{text: "To {task}, open Settings."}]}
  - name: fallback
    tools:
      - name: fallback_search
        description: Search the help centre.
        http: POST https://fallback.example/query
        parameters: {type: object, properties: {text: {type: string}}, required: [text]}
        success: [{body: "To {task}, open Settings."}]
passthrough: [api.openai.com]  # the model's host; all else is refused
