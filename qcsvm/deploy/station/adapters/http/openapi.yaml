openapi: 3.1.0
info:
  title: qcsvm serve
  description: Verdicts on photos of parts. Pass a part on the verdict `good` alone.
paths:
  /inspect:
    post:
      operationId: inspect
      summary: Inspect one part. The answer is the line that was written to the log.
      parameters:
        - name: part
          in: query
          description: The part's ID. It comes back with the verdict.
          schema: {type: string, maxLength: 200}
      requestBody:
        required: true
        content:
          application/octet-stream:
            schema: {type: string, format: binary, description: The bytes of a photo's file.}
          multipart/form-data:
            schema: {$ref: "#/components/schemas/Form"}
      responses:
        "200":
          description: A verdict. It is `error` if a photo cannot be read or a view is missing.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Verdict"}
        "400": &refusal
          description: The form or the part's ID is malformed.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Refusal"}
        "401": {<<: *refusal, description: The token is missing or wrong.}
        "403": {<<: *refusal, description: The request comes from a page of another site.}
        "408": {<<: *refusal, description: The body took too long.}
        "413": {<<: *refusal, description: The body is too large.}
        "503": {<<: *refusal, description: "The queue is full, or the log cannot be written."}
  /health:
    get:
      operationId: health
      summary: Whether verdicts can be given, and by which model.
      responses:
        "200": &health
          description: Ready.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Health"}
        "503": {<<: *health, description: The log cannot be written.}
  /metrics:
    get:
      operationId: metrics
      summary: Counts and times for Prometheus.
      responses:
        "200":
          description: In Prometheus's text format.
          content:
            text/plain:
              schema: {type: string}
components:
  securitySchemes:
    token: {type: http, scheme: bearer, description: The value of QCSVM_TOKEN.}
  schemas:
    Form:
      type: object
      description: A file for each view, in a field of the view's name.
      properties:
        part: {type: string, maxLength: 200, description: The part's ID.}
    Photo:
      type: object
      required: [score, verdict, reason, view, image_sha256]
      properties:
        score: {type: [number, "null"], description: Higher is more suspect.}
        verdict:
          type: string
          description: "`good`, `defective`, `review` or `error`; for a classifier, a class."
        reason: {type: string}
        view: {type: [string, "null"]}
        x: {type: [number, "null"], description: "The most suspect place, in pixels from the left."}
        y: {type: [number, "null"], description: "The most suspect place, in pixels from the top."}
        boxes:
          type: [array, "null"]
          description: Around the places that look defective.
        kind: {type: [string, "null"], description: "Of the defect, where the model knows kinds."}
        probability: {type: [number, "null"], description: "Of a defect, where the model has one."}
        image_sha256: {type: string}
        bytes: {type: integer}
        kept: {type: [string, "null"], description: Where --keep has put a copy.}
    Verdict:
      description: The part's score, verdict and reason, and the rest of its most suspect photo.
      allOf:
        - $ref: "#/components/schemas/Photo"
        - type: object
          required: [time, part, threshold, model_sha256, drift, number, previous, hash]
          properties:
            time: {type: string, format: date-time}
            part: {type: [string, "null"]}
            threshold: {type: number, description: A part is defective from this score upwards.}
            model_sha256: {type: string}
            drift: {type: [string, "null"], description: "A warning, given once."}
            photos:
              type: array
              description: Only for a part with views or several photos.
              items: {$ref: "#/components/schemas/Photo"}
            number: {type: integer, description: Of the line in the log.}
            previous: {type: [string, "null"], description: The hash of the line before.}
            hash: {type: string}
    Refusal:
      type: object
      description: Nothing was logged.
      required: [score, verdict, reason]
      properties:
        score: {type: "null"}
        verdict: {const: error}
        reason: {type: string}
    Health:
      type: object
      required: [status, version, model_sha256, threshold, views, model_refused, drift, last_number]
      properties:
        status: {enum: [ok, cannot log]}
        version: {type: string}
        model_sha256: {type: string}
        threshold: {type: number}
        views: {type: array, items: {type: string}}
        model_refused: {type: boolean, description: The model's file was replaced by a broken one.}
        drift: {type: array, items: {type: string}, description: The warnings that hold now.}
        last_number: {type: integer, description: Of the last line in the log.}
