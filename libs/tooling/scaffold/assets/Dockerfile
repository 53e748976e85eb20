# Both need Node 20 to 24. The first also needs npm, and git for a dependency from a git URL.
ARG BUILD_IMAGE=docker.io/library/node:24.11.0-bookworm
ARG BASE_IMAGE=docker.io/library/node:24.11.0-bookworm-slim

FROM ${BUILD_IMAGE} AS build
WORKDIR /app
COPY . .
# COPY keeps the modes of your files, and the image must run as any user.
RUN chmod -R a+rX . && npm ci --omit=dev --no-audit --no-fund

# Reckon loads TypeScript itself, so there is nothing to compile.
FROM ${BASE_IMAGE}
ENV NODE_ENV=production
WORKDIR /app
COPY --from=build /app ./
USER 1000:1000
ENTRYPOINT ["/app/node_modules/.bin/reckon"]
CMD ["run"]
