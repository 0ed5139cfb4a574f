package sample;

import jakarta.servlet.http.HttpServlet;
import jakarta.servlet.http.HttpServletRequest;
import jakarta.servlet.http.HttpServletResponse;
import java.io.IOException;
import java.util.logging.Logger;
import org.apache.catalina.Context;
import org.apache.catalina.LifecycleException;
import org.apache.catalina.startup.Tomcat;
import org.apache.catalina.valves.AccessLogValve;

/** Says how many of an item are in stock. It holds no telemetry code: the Java agent adds that. */
public final class Stock extends HttpServlet {
  private static final long serialVersionUID = 1;
  private static final Logger LOG = Logger.getLogger("stock");

  @Override
  protected void doGet(HttpServletRequest request, HttpServletResponse response)
      throws IOException {
    if ("/0".equals(request.getPathInfo())) {
      LOG.severe("the shelf of item 0 cannot be read");
      response.setStatus(HttpServletResponse.SC_INTERNAL_SERVER_ERROR);
      return;
    }
    response.setContentType("application/json");
    response.getWriter().print("{\"stock\": 7}");
  }

  /** Serves on $PORT, and writes an access log under $TOMCAT_BASE/logs. */
  public static void main(String[] args) throws LifecycleException {
    Tomcat tomcat = new Tomcat();
    tomcat.setBaseDir(System.getenv().getOrDefault("TOMCAT_BASE", "target/tomcat"));
    tomcat.setPort(Integer.parseInt(System.getenv().getOrDefault("PORT", "8083")));
    tomcat.getConnector().setProperty("address", "127.0.0.1");

    AccessLogValve accessLog = new AccessLogValve();
    accessLog.setPattern("%h %l %u %t \"%r\" %s %b %D %{traceparent}i");
    accessLog.setBuffered(false);
    tomcat.getHost().getPipeline().addValve(accessLog);

    Context context = tomcat.addContext("/stock", null);
    Tomcat.addServlet(context, "stock", new Stock()).addMapping("/*");
    tomcat.start();
    tomcat.getServer().await();
  }
}
