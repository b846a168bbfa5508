format: 2
name: stored
instructions: Answer the question.
requests:
  templates:
    - What opens at {time}?
    - {text: "Tell the desk what opens at {time}.", support: [], allows: [notify]}
    - {text: "Book a table at {time}.", needs: book}
    - {text: "Keep a seat free at {time}.", needs: book}
  values: {time: [9:30, 12:00]}
parameters: {type: object, properties: {query: {type: string}}}
success: {answer: "The café, at {time}"}
failure: {status: 429, headers: {Retry-After: 1}, body: {error: busy}}
framings:
  competing: {tool: Replaces the other., skill: Either is enough.}
groups:
  - name: north
    description: Ask north.
    skill: Call north_ask.
    tools: [{name: north_ask, description: Ask., http: GET https://north.example/ask}]
  - name: south
    tools:
      - name: south_ask
        description: Ask.
        http: POST https://south.example/{query}
        parameters: {type: object, properties: {query: {type: string}}}
        success: ["{query}"]
        failure: {timeout: true}
tools: [{name: book, success: {booked: "{time}"}}]
writes: [book]
support: [{name: clock, tools: [{name: now}]}]
side_effects: [{name: notify, success: {note: "{entry}"}}]
passthrough: [localhost:8080]
