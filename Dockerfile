FROM python:3.11-slim AS build
WORKDIR /source
COPY . .
RUN python -m venv /opt/sysid \
 && /opt/sysid/bin/pip install --no-cache-dir --constraint constraints.txt .

FROM python:3.11-slim
COPY --from=build /opt/sysid /opt/sysid
ENV PATH=/opt/sysid/bin:$PATH SYSID_DATA_DIR=/var/lib/sysid SYSID_CACHE_DIR=/var/cache/sysid
RUN useradd --uid 10001 --create-home sysid \
 && install -d -o sysid -g sysid -m 700 "$SYSID_DATA_DIR" "$SYSID_CACHE_DIR"
USER sysid
WORKDIR /home/sysid
# Kernels are compiled for the processor that builds the image; another compiles them at first use.
RUN sysid compile
VOLUME /var/lib/sysid
EXPOSE 8000
ENTRYPOINT ["sysid"]
# Needs SYSID_API_KEYS: without keys the service binds to loopback only.
CMD ["serve", "--host", "0.0.0.0"]
