# From the repository's root: docker build -f deploy/Dockerfile -t throughline .
FROM node:24-alpine AS build
WORKDIR /app
COPY package.json package-lock.json tsconfig.json ./
RUN npm ci --ignore-scripts
COPY src src
RUN npm run build && npm prune --omit=dev --ignore-scripts

FROM node:24-alpine
WORKDIR /app
COPY --from=build /app/package.json ./
COPY --from=build /app/node_modules node_modules
COPY --from=build /app/dist dist
ENV NODE_ENV=production HOST=0.0.0.0
# A number, so that Kubernetes can check runAsNonRoot. It is the image's user "node".
USER 1000
EXPOSE 8787
ENTRYPOINT ["node", "dist/main.js"]
