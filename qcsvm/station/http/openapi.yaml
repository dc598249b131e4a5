openapi: 3.1.0
info:
  title: qcsvm serve
  description: Verdicts on photos of parts. Pass a part on the verdict `good` alone.
paths:
  /inspect:
    post:
      operationId: inspect
      summary: Inspect one part. The answer is the line that was written to the log.
      description: A query key other than these is refused.
      parameters:
        - name: part
          in: query
          schema: &part
            type: string
            maxLength: 200
            description: The part's ID. A retry with it gets the same line, and counts once.
        - name: recipe
          in: query
          schema: &recipe
            type: string
            maxLength: 200
            description: A name or a number. A folder of models needs it, or the trigger's.
        - name: trigger
          in: query
          schema: &trigger
            type: integer
            minimum: 1
            maximum: 4294967295
            description: The ID that the controller has written for this part.
        - name: view
          in: query
          schema: {type: string, description: Of a photo that is not in a form.}
      requestBody:
        required: true
        content:
          application/octet-stream:
            schema: {type: string, format: binary, description: The bytes of a photo's file.}
          multipart/form-data:
            schema: {$ref: "#/components/schemas/Form"}
      responses:
        "200":
          description: A verdict. It is `error` if a photo cannot be read or the recipe is unknown.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Verdict"}
        "400": &refusal
          description: The form or the query is malformed.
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
        "503": {<<: *health, description: Not ready; `status` says why.}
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
        part: *part
        recipe: *recipe
        trigger: *trigger
    Photo:
      type: object
      required: [score, verdict, reason, view, image_sha256]
      properties:
        score: {type: [number, "null"], description: Higher is more suspect.}
        verdict:
          type: string
          description: "`good`, `defective`, `review` or `error`; for a classifier, a class."
        reason: {type: string}
        reason_code: {type: string, description: The reason for programs; empty for a good part.}
        view: {type: [string, "null"]}
        x: {type: [number, "null"], description: "The most suspect place, in pixels from the left."}
        y: {type: [number, "null"], description: "The most suspect place, in pixels from the top."}
        boxes:
          type: [array, "null"]
          description: Around the places that look defective.
        sizes:
          type: array
          description: For each box, the length and the area of what looks defective in it.
          items:
            type: object
            properties: {length: {type: number}, area: {type: number}, unit: {enum: [mm, px]}}
        pose:
          type: object
          description: A located part's centre in pixels, and its turn in degrees, anticlockwise.
          properties: {x: {type: number}, y: {type: number}, angle: {type: number}}
        regions:
          type: object
          description: By name. A part with several views has all their regions, as `view/region`.
          additionalProperties:
            type: object
            properties: {score: {type: number}, verdict: {type: string}}
        kind: {type: [string, "null"], description: "Of the defect, where the model knows kinds."}
        kind_number: {type: integer, description: "Of a sure kind of defect; otherwise 0 or absent."}
        probability: {type: [number, "null"], description: "Of a defect, where the model has one."}
        defect_share: {type: [number, "null"], description: That the probability assumes.}
        image_sha256: {type: string}
        pixels_hash: {type: [string, "null"], description: Equal for frames of the same pixels.}
        tile_hashes: {type: [string, "null"], description: Mostly equal for a frozen camera's frames.}
        bytes: {type: integer}
        path: &of_watch {type: "null", description: Only `watch` fills it in.}
        name: *of_watch
        modified_ns: *of_watch
        changed_ns: *of_watch
        inode: *of_watch
        kept: {type: [string, "null"], description: Where --keep has put a copy.}
    Verdict:
      description: The part's score, verdict and reason, and the rest of its most suspect photo.
      allOf:
        - $ref: "#/components/schemas/Photo"
        - type: object
          required: [time, part, recipe, threshold, model_sha256, drift, late, number, hash]
          properties:
            time: {type: string, format: date-time}
            part: {type: [string, "null"]}
            trigger: {type: [integer, "null"]}
            recipe: {type: [string, "null"]}
            product: {type: [string, "null"], description: The name that the model holds.}
            pass_below: {type: [number, "null"], description: A part is good only below this score.}
            fail_from: {type: [number, "null"], description: The threshold plus any review band.}
            threshold: &threshold
              type: [number, "null"]
              description: A part is defective from this score upwards.
            model_sha256: {type: string, description: Empty for an unknown recipe.}
            late: {type: boolean}
            late_cause: {enum: [backlog, deadline, abandoned, overtaken, null]}
            drift: {type: [string, "null"], description: "A warning, given once."}
            photos:
              type: array
              description: Only for a part with views or several photos.
              items: {$ref: "#/components/schemas/Photo"}
            continues: {const: true, description: On the first line after a rotation.}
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
      required: [status, version, recipes, model_refused, drift, warnings, last_number]
      properties:
        status: {enum: [ok, starting, cannot log, cannot list, no camera, stalled]}
        version: {type: string}
        model_sha256: {type: [string, "null"], description: Null for a folder of models.}
        threshold: *threshold
        views: &texts {type: [array, "null"], items: {type: string}}
        recipes:
          type: object
          additionalProperties:
            type: object
            properties:
              number: {type: [integer, "null"]}
              product: {type: [string, "null"]}
              model_sha256: {type: string}
              threshold: *threshold
              views: *texts
              drift: *texts
        model_refused: {type: boolean, description: A model's file is not in use as it is now.}
        drift: {<<: *texts, description: The warnings of drift that hold now.}
        warnings: {<<: *texts, description: Of refused files and of the MQTT broker.}
        last_number: {type: integer, description: Of the last line in the log.}
