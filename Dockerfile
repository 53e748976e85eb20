# Reckon with its built-in controllers. The base needs Node 20 to 24, npm and sh.
ARG BASE_IMAGE=docker.io/library/node:24.11.0-bookworm-slim

FROM ${BASE_IMAGE} AS build
WORKDIR /app
COPY package.json package-lock.json ./
# esbuild, which the build needs, also loads modules at run time, so no development package is installed.
RUN npm ci --omit=dev --ignore-scripts --no-audit --no-fund
COPY scripts/build.mjs scripts/
COPY cli cli
COPY libs libs
COPY services services
COPY deploy/crds deploy/crds
COPY examples examples
# COPY keeps the modes of the checkout, and the image must run as any user.
RUN node scripts/build.mjs && chmod -R a+rX package.json dist deploy examples

FROM ${BASE_IMAGE}
ENV NODE_ENV=production
WORKDIR /app
COPY --from=build /app/package.json ./
COPY --from=build /app/node_modules node_modules
COPY --from=build /app/dist dist
COPY --from=build /app/deploy deploy
COPY --from=build /app/examples examples
RUN ln -s /app/dist/cli/main.js /usr/local/bin/reckon
USER 1000:1000
ENTRYPOINT ["reckon"]
CMD ["--help"]
